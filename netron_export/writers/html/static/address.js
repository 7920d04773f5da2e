// The chosen model and layer in the address, so that it can be sent.

// A page in a notebook has no address of its own.
export const hasAddress = window.parent === window;

export function readAddress() {
    const parts = new URLSearchParams(window.location.hash.slice(1));
    return { model: parts.get('model'), layer: parts.get('layer'), nth: Number(parts.get('nth') ?? 0) };
}

export function hashOf(parts) {
    const said = Object.entries(parts).filter(([, value]) => value);
    return `#${new URLSearchParams(said)}`;
}
