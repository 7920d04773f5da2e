// What of the graph is in sight.
const MARGIN = 16; // pixels

export const graphArea = () => document.getElementById('target');

// Without its scroll bars.
function sight() {
    const area = graphArea();
    const { left, top } = area.getBoundingClientRect();
    return new DOMRect(left, top, area.clientWidth, area.clientHeight);
}

export function isInSight(element) {
    const [box, area] = [element.getBoundingClientRect(), sight()];
    return box.left >= area.left && box.right <= area.right && box.top >= area.top && box.bottom <= area.bottom;
}

// Of a box that is too large, the corner with its name counts.
function scrollTo(element, distance) {
    const [box, area] = [element.getBoundingClientRect(), sight()];
    const along = (start, size, room) => distance(start - MARGIN, Math.min(size + 2 * MARGIN, room), room);
    graphArea().scrollBy(
        along(box.left - area.left, box.width, area.width),
        along(box.top - area.top, box.height, area.height),
    );
}

export function centre(element) {
    scrollTo(element, (start, size, room) => start - (room - size) / 2);
}

export function bringIntoSight(element) {
    scrollTo(element, (start, size, room) => (start < 0 ? start : Math.max(start + size - room, 0)));
}
