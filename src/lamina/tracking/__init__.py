"""From journals to MLflow. Jobs never import this package, and nothing else imports mlflow."""
