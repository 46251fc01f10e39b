"""From a study file to a plan of steps with their ids. Imports no torch."""
