"""The steps that every study has, how a step runs as a job, and what the steps of analyses share."""
