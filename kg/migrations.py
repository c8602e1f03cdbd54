"""From each earlier format of store.json to the next. No other file of this package knows of earlier formats."""

from kg.versioned_json import Fields, Migrations


def _store_1_to_2(store: Fields) -> Fields:
    return {"formerly": []} | store


def _store_2_to_3(store: Fields) -> Fields:
    """These stores recorded no request, so their graph is known only by the fingerprints that it has had."""
    fingerprints = [store["fingerprint"], *store["formerly"]]
    sources = [{"first": "", "doubt": ""} | source for source in store["sources"]]
    return {"ids": 0} | store | {"request": fingerprints, "sources": sources, "only_folded": True}


def _store_3_to_4(store: Fields) -> Fields:
    store.pop("formerly", None)
    return {"kinds": [], "only_folded": False} | store


STORE: Migrations = {1: _store_1_to_2, 2: _store_2_to_3, 3: _store_3_to_4}
