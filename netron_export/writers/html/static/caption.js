// Puts the title and the legend above a picture that is exported from the menu.
const FONT = 'font-family: -apple-system, "Segoe UI", Ubuntu, sans-serif';
const LINE = 24; // pixels, as are the next
const PADDING = 7;
const NARROWEST = 360;

function add(parent, tag, attributes, ...children) {
    const made = document.createElementNS('http://www.w3.org/2000/svg', tag);
    for (const [name, value] of Object.entries(attributes)) {
        made.setAttribute(name, value);
    }
    made.append(...children);
    return parent.appendChild(made);
}

// A key has the classes of a box's header, and so its colour. Returns its width.
function drawKey(key, text) {
    const shape = add(key, 'path', {});
    const words = add(key, 'text', { x: PADDING, y: 13, style: `${FONT}; font-size: 11px` }, text);
    const width = words.getComputedTextLength() + 2 * PADDING;
    shape.setAttribute('d', `M0,0 h${width} v18 h${-width} z`);
    return width;
}

// Returns the height of the legend, whose lines are no wider than `room`.
function drawLegend(caption, room) {
    let [x, y] = [0, 0];
    for (const entry of document.querySelectorAll('#legend [class*="colour-"]')) {
        const key = add(caption, 'g', { class: `node-item ${entry.className}` });
        const width = drawKey(key, entry.textContent);
        if (x && x + width > room) {
            [x, y] = [0, y + LINE];
        }
        key.setAttribute('transform', `translate(${x}, ${y})`);
        x += width + PADDING;
    }
    return x ? y + LINE : 0;
}

function drawCaption(origin, title) {
    const picture = origin.getBBox();
    const caption = add(origin, 'g', { id: 'caption' });
    add(caption, 'text', { y: -10, style: `${FONT}; font-size: 15px; font-weight: bold; fill: #000` }, title);
    const height = drawLegend(caption, Math.max(picture.width, NARROWEST));
    caption.setAttribute('transform', `translate(${picture.x}, ${picture.y - height - PADDING})`);
    return caption;
}

function titleOf(view) {
    const isInGroup = view.activeTarget !== view.model?.modules?.[0];
    return isInGroup && view.activeTarget?.name ? `${document.title}: ${view.activeTarget.name}` : document.title;
}

export function captionExports(view) {
    const original = view.export;
    view.export = async (file) => {
        const origin = document.getElementById('origin');
        const caption = origin && drawCaption(origin, titleOf(view));
        try {
            return await original.call(view, file);
        } finally {
            caption?.remove();
        }
    };
}
