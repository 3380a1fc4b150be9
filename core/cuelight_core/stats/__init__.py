"""Statistics, all pure: sequential for rollouts, offline for the eval, agreement for the judge."""
