"""Building PostgreSQL, and running throwaway clusters."""
