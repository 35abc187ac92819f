"""The pipeline that stages, checks and commits an asset, for every task and catalog."""
