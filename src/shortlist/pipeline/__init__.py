"""Config, fitted components, and the executor of retrieval, features and scoring."""
