"""Working data that grows with a store. It lies in temporary files, so that memory does not grow with it."""
