"""Fitting the models of a site. Start at `site.fit`, which calls the `default` model or the `paper`'s."""
