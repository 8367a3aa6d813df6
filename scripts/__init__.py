"""Real Kafka and Redis for tests and benchmarks. Standard library only: this runs before a venv."""
