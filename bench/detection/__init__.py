"""The scorecard: how many hacked, useless and honest candidates the default gate promotes."""
