"""Many responses for one model: simulated or given, and fitted as a batch."""
