"""Where the state of a site's stand-in is stored, while the site's own is damaged. See `service.set_aside`."""

from damstream.store.base import Store


def stand_in_name(site: str) -> str:
    """No site has this name, since an id cannot hold a tab."""
    return f"{site}\tstand-in"


def site_of(name: str) -> str:
    """The site that a stored state is for, be it the site's own or its stand-in's."""
    return name.removesuffix(stand_in_name(""))


def state_name(store: Store, site: str) -> str:
    """The name whose entries hold a site's present state: its stand-in's while it is set aside, or else its own."""
    return stand_in_name(site) if store.snapshot(stand_in_name(site), ()) else site
