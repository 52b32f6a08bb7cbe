"""Records, replays, prices and caps model calls, as a proxy that the SDKs reach by their base URL."""
