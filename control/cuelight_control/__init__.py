"""The rollout controller, the admin API and the console."""
