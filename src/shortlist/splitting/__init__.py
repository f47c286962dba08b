"""Global temporal and leave-last-N splits: label windows and backtests."""
