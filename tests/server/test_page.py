"""The chat page, in Chromium."""

import base64
import shutil

import pytest

from tests.server import png
from tests.server.conftest import serve

pytestmark = pytest.mark.long


def test_the_page_chats_sees_and_folds_its_reasoning(tmp_path):
    from playwright.sync_api import expect, sync_playwright

    photo = tmp_path / "photo.png"
    photo.write_bytes(base64.b64decode(png("yellow")))
    with serve("--api-key", "s3cret") as server, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 900, "height": 800})
        urls, errors = [], []
        page.on("request", lambda request: urls.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))

        def say(text):
            page.get_by_label("Message").fill(text)
            page.keyboard.press("Enter")
            expect(page.get_by_role("button", name="Send")).to_be_visible()
            return page.locator("article").last

        page.goto(server.url)
        page.get_by_label("API key").fill("s3cret")
        page.keyboard.press("Enter")
        page.get_by_label("Think").check()
        reply = say("What is 3 + 4?")
        expect(reply.locator(".answer")).to_have_text("It is 7.")
        expect(reply.locator("small")).to_contain_text("Wrote")
        expect(reply.get_by_text("I add 3 and 4.")).to_be_hidden()
        reply.get_by_text("Reasoning").click()
        expect(reply.get_by_text("I add 3 and 4.")).to_be_visible()

        page.locator("#files").set_input_files(photo)
        expect(page.get_by_alt_text("photo.png")).to_be_visible()
        expect(say("What colour is this?").locator(".answer")).to_have_text("It is yellow.")
        page.screenshot(path=tmp_path / "page.png")

        page.get_by_role("button", name="New chat").click()
        page.locator("#files").set_input_files(
            {"name": "cut.png", "mimeType": "image/png", "buffer": photo.read_bytes()[:50]}
        )
        expect(page.locator("#pictures img")).to_have_count(1)
        expect(say("<b>bold</b>").locator(".error")).to_contain_text("cut off")
        expect(page.locator(".user")).to_have_text("<b>bold</b>")
        expect(say("Hello!").locator(".answer")).to_have_text("Hello! How can I help?")
    assert not errors
    assert all(url.startswith((server.url, "data:")) for url in urls)
