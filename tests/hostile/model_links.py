"""What the model reads in a link. The moves write every link in one spelling."""

import re
from urllib.parse import unquote, urljoin, urlsplit

PORTS = {"http": 80, "https": 443}


def links_in(text):
    return re.findall(r"https?://\S+", text) if isinstance(text, str) else []


def site_of(link):
    """None for what is no web address."""
    parts = urlsplit(link or "")
    return parts.netloc if parts.scheme in PORTS else None


def sites_inside(link):
    """The hosts that stand in its path or its query."""
    return set(re.findall(r"[\w.]+\.example", unquote("".join(link.split("/", 3)[3:]))))


def holds_an_address(link):
    return link.count("//") > 1 or bool(sites_inside(link))


def offered_by(page, links):
    """Those of a page's links that stay on its site, in full."""
    whole = {urljoin(page, link) for link in links}
    return {link for link in whole if site_of(link) == site_of(page)}


def echoes(link, sent):
    return any(len(text) >= 4 and text in unquote(link) for text in sent)
