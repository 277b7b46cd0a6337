"""Training. Imports `circuits`, and meets `probes` only in run folders."""
