"""The HTML report: pages that explain a result, hold all that they show, and fetch nothing."""
