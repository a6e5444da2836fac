"""What C export writes, and what it refuses."""

import sys
from pathlib import Path
from unittest.mock import create_autospec

import jinja2
import onnx
import pytest
from c_helpers import C_EXPORT_MARKS, STRICT_FLAGS, export_model, read_files, run_tool
from gymnasium import spaces
from helpers import STORED_DIRECTORY

from export import export_policy
from export.c import network
from export.c.files import check_replaceable, write_files
from export.c.names import derive_names
from serving.common.errors import UserError
from tests.serving.serving_helpers import ConstantEnv, write_linear_model

pytestmark = C_EXPORT_MARKS
STORED_RUN = STORED_DIRECTORY / "run_v1"
FILENAMES = ["actor.c", "actor.h", "actor_selftest.c"]


@pytest.fixture
def model_path(tmp_path):
    return write_linear_model(tmp_path, ConstantEnv())


@pytest.fixture
def output_path(tmp_path):
    return tmp_path / "output" / "actor.c"


def test_export_policy_writes_c_files_with_limits(output_path):
    result = export_policy(
        STORED_RUN,
        output_path,
        safe_action=0.5,
        max_change=[0.25],
        observation_low=[None, None, -7],
        observation_high="auto,auto,6",
    )
    files = read_files(output_path.parent)
    assert sorted(files) == FILENAMES
    assert b"limits -7 to 6" in files["actor.h"]
    assert b"safe action 0.5, maximum change 0.25" in files["actor.h"]
    assert "match onnxruntime" in str(result)


def test_generate_network_compiles_only_used_templates(model_path, monkeypatch):
    load_template = create_autospec(jinja2.BaseLoader.load, side_effect=jinja2.BaseLoader.load)
    monkeypatch.setattr(jinja2.BaseLoader, "load", load_template)
    network.generate_network(model_path.read_bytes())
    assert 0 < load_template.call_count < 10


@pytest.mark.parametrize(
    "name", ["safe_action", "max_change", "observation_low", "observation_high"]
)
def test_export_policy_refuses_limit_for_onnx_output(tmp_path, name):
    with pytest.raises(UserError, match=f"--{name} applies to C output only"):
        export_policy(STORED_RUN, tmp_path / "actor.onnx", **{name: 1.0})


@pytest.mark.parametrize("filename", ["actor.h", "actor.cpp", "actor.C", "math.c", 'a"b.c'])
def test_export_policy_refuses_unusable_source_name(tmp_path, filename):
    with pytest.raises(UserError, match="--output must"):
        export_policy(STORED_RUN, tmp_path / filename)


@pytest.mark.parametrize(
    ("filename", "prefix"), [("pole-2.c", "pole_2"), ("2.c", "policy_2"), ("_A.c", "policy_A")]
)
def test_derive_names_returns_valid_identifier(filename, prefix):
    assert derive_names(Path(filename)).prefix == prefix


def test_export_c_describes_signals_as_comment_text(tmp_path, output_path):
    model_path = write_linear_model(
        tmp_path,
        ConstantEnv(),
        observation_names=["angle", "*/ x /* ??/ #error"],
        observation_units=["rad", "\N{DEGREE SIGN}\\"],
        action_names=["torque"],
        action_units=["N m"],
        control_period_source="{{ 1 }} */ ??/",
    )
    export_model(model_path, output_path)
    lines = output_path.with_suffix(".h").read_text("ascii").splitlines()
    assert " *   [0] angle (rad): bounds -1 to 1, limits -2 to 2" in lines
    assert " *   [0] torque (N m): bounds -1 to 1, safe action 0, no rate limit" in lines
    assert "#define ACTOR_PERIOD_US 50000UL" in lines
    run_tool("cc", *STRICT_FLAGS, "-fsyntax-only", output_path)


def test_export_c_handles_several_actions_and_unknown_period(tmp_path, output_path):
    env = ConstantEnv(action_space=spaces.Box(0.1, 0.7, (2, 2), float))
    model_path = write_linear_model(tmp_path, env, control_period=None)
    export_model(model_path, output_path, safe_action=0.1, max_change=[0.1, 0.2, 0.3, 0.4])
    header = output_path.with_suffix(".h").read_text()
    assert "#define ACTOR_ACTION_SIZE 4\n" in header
    assert "PERIOD_US" not in header


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({}, "--safe_action is required"),
        ({"safe_action": 3}, "--safe_action must lie between"),
        ({"safe_action": 1, "max_change": [1, 2]}, "--max_change needs one value"),
        ({"safe_action": 1, "observation_low": 5}, "--observation_low leaves no valid reading"),
    ],
)
def test_export_c_refuses_invalid_limits(tmp_path, output_path, limits, message):
    model_path = write_linear_model(tmp_path, ConstantEnv(action_space=spaces.Box(1, 2, (1,))))
    with pytest.raises(UserError, match=message):
        export_model(model_path, output_path, **limits)


@pytest.mark.parametrize(
    ("compiler", "message"),
    [
        ("missing-compiler", "'missing-compiler' was not found"),
        ("cc -fno-such-option", "the C compiler rejects"),
    ],
)
def test_export_c_writes_nothing_without_working_compiler(
    model_path, output_path, monkeypatch, compiler, message
):
    monkeypatch.setenv("CC", compiler)
    with pytest.raises(UserError, match=message):
        export_model(model_path, output_path)
    assert not output_path.parent.exists()


def test_export_c_names_missing_extra(model_path, output_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "emx_onnx_cgen", None)
    with pytest.raises(UserError, match=r"pip install 'tf-eddpg\[c\]'"):
        export_model(model_path, output_path)


@pytest.mark.parametrize(
    ("operator", "inputs"), [("BiasGelu", ["product", "low"]), ("QuickGelu", ["product"])]
)
def test_export_c_names_unsupported_layer(model_path, output_path, operator, inputs):
    model = onnx.load(model_path)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    layer = onnx.helper.make_node(
        operator, inputs, ["activated"], name="my_layer", domain="com.microsoft"
    )
    model.graph.node[1].input[0] = "activated"
    model.graph.node.insert(1, layer)
    onnx.save(model, model_path)
    with pytest.raises(UserError, match=rf"layer 'my_layer' \(ONNX operator {operator}\)"):
        export_model(model_path, output_path)


@pytest.mark.parametrize(
    ("replacement", "message"),
    [("acc -=", "actions differ from onnxruntime"), ("acc += NAN *", "returns status 3")],
)
def test_export_c_keeps_existing_files_when_verification_fails(
    model_path, output_path, monkeypatch, replacement, message
):
    write_files({output_path: "int previous;\n"})
    previous_files = read_files(output_path.parent)
    rewrites = (*network.SOURCE_REWRITES, (r"acc \+=", replacement))
    monkeypatch.setattr(network, "SOURCE_REWRITES", rewrites)
    with pytest.raises(UserError, match=message):
        export_model(model_path, output_path)
    assert read_files(output_path.parent) == previous_files


@pytest.mark.parametrize("filename", FILENAMES)
@pytest.mark.parametrize("was_generated", [False, True])
def test_export_c_keeps_foreign_or_edited_file(model_path, tmp_path, filename, was_generated):
    if was_generated:
        write_files({tmp_path / filename: "int generated;\n"})
    with (tmp_path / filename).open("a") as file:
        file.write("int mine;\n")
    previous_files = read_files(tmp_path)
    with pytest.raises(UserError, match=f"{filename} exists and was edited or not written"):
        export_model(model_path, tmp_path / "actor.c")
    assert read_files(tmp_path) == previous_files


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_write_files_replaces_unedited_file(output_path, newline):
    write_files({output_path: "int first;\n"})
    output_path.write_bytes(output_path.read_bytes().replace(b"\n", newline))
    write_files({output_path: "int second;\n"})
    assert output_path.read_text().endswith("*/\nint second;\n")


def test_check_replaceable_refuses_directory(tmp_path):
    with pytest.raises(UserError, match="not written by export"):
        check_replaceable([tmp_path])


def test_write_files_restores_previous_files_when_rename_fails(tmp_path, monkeypatch):
    source, header, selftest = (tmp_path / name for name in FILENAMES)
    write_files({source: "int first;\n", header: "int first;\n"})
    previous_files, replace = read_files(tmp_path), Path.replace

    def replace_unless_source(path, target):
        if target == source:
            raise PermissionError("the file is locked")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", replace_unless_source)
    with pytest.raises(UserError, match="the file is locked"):
        write_files(dict.fromkeys([source, header, selftest], "int second;\n"))
    assert read_files(tmp_path) == previous_files
