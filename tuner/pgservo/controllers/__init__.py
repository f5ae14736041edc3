"""Controllers observe a server and propose; they change nothing."""
