"""Testing an idle node under load, with the tools that the site has."""
