"""A learned model of the plant, as a Gymnasium environment that the unchanged learner trains on."""
