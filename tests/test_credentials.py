import pytest

from flstream.credentials import parse_address, remember_secret, scrub


@pytest.mark.parametrize(
    ("url", "public", "private"),
    [
        ("rtsp://cam/1", "rtsp://cam/1", "rtsp://cam/1"),
        ("RTSP://a.b:c@cam:554/1", "rtsp://cam:554/1", "rtsp://a.b:c@cam:554/1"),
        ("rtsp://a:p@s:s#/?+@[::1]/1", "rtsp://[::1]/1", "rtsp://a:p%40s%3As%23%2F%3F%2B@[::1]/1"),
        ("rtsp://a:123/x@cam/1", "rtsp://cam/1", "rtsp://a:123%2Fx@cam/1"),
        ("rtsp://a:x@y/z=1@cam/1", "rtsp://cam/1", "rtsp://a:x%40y%2Fz%3D1@cam/1"),
        ("rtsp://a:12/z=1@cam/1", "rtsp://cam/1", "rtsp://a:12%2Fz%3D1@cam/1"),
        ("rtsp://me@mail.org:x@cam", "rtsp://cam", "rtsp://me%40mail.org:x@cam"),
        ("rtsp://a:p%40ss@cam", "rtsp://cam", "rtsp://a:p%40ss@cam"),
        ("rtsp://a:100%@cam", "rtsp://cam", "rtsp://a:100%25@cam"),
        ("rtsp://a:x%ff@cam", "rtsp://cam", "rtsp://a:x%25ff@cam"),
        ("http://cam/v@2x.mjpg", "http://cam/v@2x.mjpg", "http://cam/v@2x.mjpg"),
        ("http://cam:80/v?u=me&pwd=p@ss", "http://cam:80/v?u=***&pwd=***", "http://cam:80/v?u=me&pwd=p@ss"),
        ("http://a:b@cam/v?pwd=p@ss", "http://cam/v?pwd=***", "http://a:b@cam/v?pwd=p@ss"),
        ("rtsp://cam/m?channel=1&p=abc&pass=12", "rtsp://cam/m?channel=1&p=***&pass=***", None),
        ("http://cam/v?pwd=ab&cd&x=1", "http://cam/v?pwd=***&***&x=1", None),
        ("rtsp://cam/user=me_password=ab_channel=1.sdp", "rtsp://cam/user=***", None),
        ("http://cam:88/v?live&usr=a&pwd=p@ss", "http://cam:88/v?***&usr=***&pwd=***", None),
        ("rtsp://cam:554/ch=1&user=a&password=p@s;s", "rtsp://cam:554/ch=1&user=***&password=***", None),
        ("rtsp://a:p@s?w=d@cam/1", "rtsp://cam/1", "rtsp://a:p%40s%3Fw%3Dd@cam/1"),
        ("rtmp://host/live/0123456789abcdef", "rtmp://host/live/***", None),
    ],
)
def test_the_public_address_holds_no_credentials(url, public, private):
    assert parse_address(url)[1:] == (public, private or url)


def test_separate_credentials_are_literal_and_replace_the_urls():
    assert parse_address("rtsp://old:old@cam/", "a", "p%40").private == "rtsp://a:p%2540@cam/"
    assert parse_address("rtsp://kept@cam/", None, "b").private == "rtsp://kept:b@cam/"


def test_log_lines_are_scrubbed():
    remember_secret("s3cr3t%21")
    assert scrub("cannot open 'rtsp://me:x@cam/1' with s3cr3t!") == "cannot open 'rtsp://cam/1' with ***"
