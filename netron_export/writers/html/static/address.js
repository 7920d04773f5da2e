// The chosen model and layer in the address, so that it can be sent. `nth` tells namesakes apart, `level` counts the groups
// down to the one that is open on its own, `open` says that the layer is unfolded, and `row` counts to one of its weights.

// A page in a notebook has no address of its own.
export const hasAddress = window.parent === window;

export function readAddress() {
    const parts = new URLSearchParams(window.location.hash.slice(1));
    const numbers = ['nth', 'level', 'open', 'row'].map((name) => [name, Number(parts.get(name) ?? 0)]);
    return { model: parts.get('model'), layer: parts.get('layer'), ...Object.fromEntries(numbers) };
}

export function hashOf(parts) {
    const said = Object.entries(parts).filter(([, value]) => value);
    return `#${new URLSearchParams(said)}`;
}
