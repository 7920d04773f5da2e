// The chosen model and layer in the address, so that it can be sent.

export function readAddress() {
    const found = new URLSearchParams(window.location.hash.slice(1));
    return { model: found.get('model'), layer: found.get('layer'), nth: Number(found.get('nth') ?? 0) };
}

export function writeAddress(parts) {
    // A page in a notebook has no address of its own.
    if (window.parent === window) {
        const said = Object.entries(parts).filter(([, value]) => value);
        window.history.replaceState(null, '', `#${new URLSearchParams(said)}`);
    }
}
