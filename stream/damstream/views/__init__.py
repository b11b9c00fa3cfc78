"""The live page and the report: the same JSON documents, drawn by the same scripts in `assets/`."""
