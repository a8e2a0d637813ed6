"""The API and the dashboard, on one deployment that these modules share."""
