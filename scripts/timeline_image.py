"""Take docs/images/timeline.png, of the first incident. Run `python -m scripts.timeline_image`."""

import asyncio
from pathlib import Path

from playwright.async_api import async_playwright

from scripts import chromium
from turnkeeper_server.demo import shadow_instances
from turnkeeper_server.demo.throwaway import Throwaway, throwaway_server

IMAGE = Path(__file__).parents[1] / "docs/images/timeline.png"


async def _take(server: Throwaway) -> None:
    async with server.connect() as keeper:
        await shadow_instances.play(keeper)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium.find(), args=chromium.ARGUMENTS)
        page = await browser.new_page(viewport={"width": 1280, "height": 800}, device_scale_factor=2)
        await page.goto(server.console.replace("/#", "/timeline#"))
        await page.locator("figure").screenshot(path=IMAGE)


if __name__ == "__main__":
    with throwaway_server() as throwaway:
        asyncio.run(_take(throwaway))
