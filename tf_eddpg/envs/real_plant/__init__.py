"""A real plant as a Gymnasium environment, through the controller's own guards."""
