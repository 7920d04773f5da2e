// The curve of a repair, and a layer's samples against its quantizer's range.
const WIDTH = 400;

function shape(tag, attributes, ...children) {
    const made = document.createElementNS('http://www.w3.org/2000/svg', tag);
    for (const [name, value] of Object.entries(attributes)) {
        made.setAttribute(name, value);
    }
    made.append(...children);
    return made;
}

const label = (x, y, anchor, text, kind = '') => shape('text', { x, y, 'text-anchor': anchor, class: kind }, text);

function plot(kind, height, description, shapes) {
    const attributes = { class: `plot ${kind}`, viewBox: `0 0 ${WIDTH} ${height}`, role: 'img' };
    return shape('svg', { ...attributes, 'aria-label': description }, ...shapes);
}

function scale(values, from, to) {
    const [low, high] = [Math.min(...values), Math.max(...values)];
    return (value) => (high > low ? from + ((value - low) / (high - low)) * (to - from) : (from + to) / 2);
}

export function curve({ x_title, y_title, points }) {
    const [left, right, top, bottom] = [58, WIDTH - 10, 24, 92];
    const [xs, ys] = [points.map((point) => point.x), points.map((point) => point.y)];
    const [x, y] = [scale(xs, left + 6, right), scale(ys, bottom - 6, top)];
    const ends = (axis) => {
        const sorted = [...points].sort((one, other) => one[axis] - other[axis]);
        return [sorted[0], sorted.at(-1)];
    };
    const [first, last] = ends('x');
    const shapes = [
        shape('path', { class: 'axis', d: `M${left} ${top - 6}V${bottom}H${right}` }),
        shape('polyline', { points: points.map((point) => `${x(point.x)},${y(point.y)}`).join(' ') }),
        label(0, 10, 'start', y_title, 'aside'),
        label((left + right) / 2, bottom + 14, 'middle', x_title, 'aside'),
        label(left, bottom + 14, 'start', first.x_text),
        label(right, bottom + 14, 'end', last.x_text),
        ...ends('y').map((point) => label(left - 4, y(point.y) + 4, 'end', point.y_text)),
    ];
    for (const point of points) {
        const [cx, cy] = [x(point.x), y(point.y)];
        const tooltip = shape('title', {}, `${point.y_text} with ${point.x_text} (${point.remark})`);
        const look = point.is_advised ? { r: 5, class: 'advised' } : { r: 2.5 };
        shapes.push(shape('circle', { cx, cy, ...look }, tooltip));
        if (point.is_advised) {
            shapes.push(label(WIDTH, 10, 'end', `● advised: ${point.y_text} with ${point.x_text}`, 'advised'));
        }
    }
    return plot('curve', bottom + 18, `${y_title} against ${x_title}`, shapes);
}

const short = (number) => String(Number(number.toPrecision(3)));

export function histogram({ low, high, samples_low, samples_high, counts }) {
    const [left, right, top, bottom] = [4, WIDTH - 4, 18, 74];
    const limits = [low, high, samples_low, samples_high];
    const x = scale(limits, left, right);
    const width = Math.max(x(high) - x(low), 1);
    const shapes = [shape('rect', { class: 'covered', x: x(low), y: top - 3, width, height: bottom - top + 3 })];
    const step = (samples_high - samples_low) / counts.length;
    // On a linear scale the few outliers, which are what one looks for, would have no height.
    const tallest = Math.log1p(Math.max(...counts, 1));
    counts.forEach((count, at) => {
        const [from, to] = [samples_low + at * step, samples_low + (at + 1) * step];
        const height = (Math.log1p(count) / tallest) * (bottom - top);
        const frame = { x: x(from), y: bottom - height, width: Math.max(x(to) - x(from) - 0.5, 1), height };
        const tooltip = shape('title', {}, `${count} values from ${short(from)} to ${short(to)}`);
        shapes.push(shape('rect', { class: to < low || from > high ? 'bin clipped' : 'bin', ...frame }, tooltip));
    });
    shapes.push(
        shape('path', { class: 'axis', d: `M${left} ${bottom}H${right}` }),
        label(left, 10, 'start', "shaded: the quantizer's range", 'aside'),
        label(right, 10, 'end', 'bars: the samples, on a log scale', 'aside'),
        label(left, bottom + 13, 'start', short(Math.min(...limits))),
        label(right, bottom + 13, 'end', short(Math.max(...limits))),
    );
    return plot('histogram', bottom + 16, "The samples against the quantizer's range", shapes);
}
