"""The Grafana dashboards as code, a module for each. `python -m dashboards` writes them to `json/`."""
