"""What tests share: real servers, deployments on them, and waiting on conditions."""
