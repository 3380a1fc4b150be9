"""The admin API: a router a file."""
