"""Every record and document, declared once. The JSON Schemas under policy/ are generated from these."""
