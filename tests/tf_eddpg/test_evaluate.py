import gymnasium as gym
from helpers import STORED_DIRECTORY, assert_command_refused, run_python
from PIL import Image
from threadpoolctl import ThreadpoolController

from tf_eddpg import evaluate_policy

RUN_PATH = STORED_DIRECTORY / "run_v1"
COMMAND = "-m", "tf_eddpg.evaluate", f"--run_dir={RUN_PATH}", "--episodes=2", "--seed=5"


def test_evaluate_command_prints_score():
    expected = evaluate_policy(RUN_PATH, episodes=2, seed=5).mean_return
    assert f"mean return: {expected:.2f} (2 episodes)" in run_python(*COMMAND).stdout


def test_evaluate_policy_uses_one_blas_thread_and_restores_limit():
    blas, thread_counts = ThreadpoolController().select(user_api="blas"), []

    def get_thread_count():
        return max(library["num_threads"] for library in blas.info())

    def record_thread_count(reward):
        thread_counts.append(get_thread_count())
        return reward

    def create_env():
        return gym.wrappers.TransformReward(gym.make("Pendulum-v1"), record_thread_count)

    with blas.limit(limits=2):
        evaluate_policy(RUN_PATH, create_env, episodes=1)
        assert (thread_counts[-1], get_thread_count()) == (1, 2)


def test_evaluate_command_writes_table_gif_and_maps():
    flags = "--flagfile=ten_plants.flags", "--gif=run.gif", "--maps=maps.png"
    result = run_python(*COMMAND, *flags, "--max_episode_steps=20")
    assert (result.returncode, result.stderr) == (0, "")
    score = evaluate_policy(RUN_PATH, episodes=2, seed=5, action_delay=2, max_episode_steps=20)
    assert f"| delay 2 | {score.mean_return:.1f} | 0% | {score.chatter:.3f} |" in result.stdout
    assert result.stdout.count("| n/a |") == 10
    with Image.open("run.gif") as gif, Image.open("maps.png") as maps:
        assert gif.n_frames > 10
        assert maps.width > 1000


def test_evaluate_command_refuses_training_setting_in_plant():
    assert_command_refused(run_python(*COMMAND, "--plant=a: --tau=0.123"), "'a' may set only")
