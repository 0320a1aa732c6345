"""What looks at masks and models: drawings, the audit, benchmarks and the command."""
