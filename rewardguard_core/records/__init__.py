"""Records and documents: their schemas, the strict reader, and the sealing writer."""
