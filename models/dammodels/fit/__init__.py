"""Fitting the models of a site. Start at `site.fit`."""
