"""Turns a site's table, studies and masks into a collection that the recipes read."""
