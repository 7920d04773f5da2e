// Accuracy against size, and a tensor's values against its quantizer's range.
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

// Each kind has a shape of its own, so that colour is not needed to tell them apart.
export const SIGNS = { own: '□', trial: '◆', repair: '●' };
const OUTLINES = { own: 'M-6-6h12v12h-12z', trial: 'M0-6l6 6l-6 6l-6-6z', repair: 'M-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0' };
const WORDS = { own: 'yours', trial: 'trials', repair: 'repairs' };

// Returns the plot, and the mark of each choice that has a figure. A click chooses the nearest one.
export function curve({ y_title, choices }, onChoice) {
    const points = choices.filter((choice) => choice.value !== null);
    const [left, right, top, bottom] = [58, WIDTH - 10, 26, 104];
    const along = (axis) => points.map((point) => point[axis]);
    const ends = (axis) => {
        const sorted = [...points].sort((one, other) => one[axis] - other[axis]);
        return [sorted[0], sorted.at(-1)];
    };
    const [first, last] = ends('bytes');
    // A difference too small to print is not stretched across the axis.
    const isOneSize = first.size_text === last.size_text;
    const x = scale(isOneSize ? [first.bytes] : along('bytes'), left + 10, right);
    const y = scale(along('value'), bottom - 8, top);
    const repairs = points.filter((point) => point.role === 'repair');
    const line = [...points.filter((point) => repairs.length && point.role === 'own'), ...repairs];
    const roles = Object.keys(SIGNS).filter((role) => points.some((point) => point.role === role));
    const legend = roles.map((role) => shape('tspan', { class: role }, ` ${SIGNS[role]} ${WORDS[role]}`));
    const marks = new Map();
    for (const point of points) {
        const tooltip = shape('title', {}, `${point.value_text} in ${point.size_text}: ${point.label}`);
        const place = `translate(${x(point.bytes)} ${y(point.value)})`;
        marks.set(
            point,
            shape('path', { class: `mark ${point.role}`, d: OUTLINES[point.role], transform: place }, tooltip),
        );
    }
    const drawn = plot('curve', bottom + 18, `${y_title} against the size of the weights; the table has the same`, [
        shape('path', { class: 'axis', d: `M${left} ${top - 8}V${bottom}H${right}` }),
        shape('polyline', { points: line.map((point) => `${x(point.bytes)},${y(point.value)}`).join(' ') }),
        label(0, 10, 'start', y_title, 'aside'),
        shape('text', { x: WIDTH, y: 10, 'text-anchor': 'end' }, ...legend),
        ...(isOneSize
            ? [label((left + right) / 2, bottom + 14, 'middle', `weights: ${first.size_text}`)]
            : [
                  label((left + right) / 2, bottom + 14, 'middle', 'weights', 'aside'),
                  label(left, bottom + 14, 'start', first.size_text),
                  label(right, bottom + 14, 'end', last.size_text),
              ]),
        ...ends('value').map((point) => label(left - 4, y(point.value) + 4, 'end', point.value_text.split(' ±')[0])),
        ...[...marks.values()].reverse(),
    ]);
    drawn.addEventListener('click', ({ clientX, clientY }) => {
        const distance = (point) => {
            const frame = marks.get(point).getBoundingClientRect();
            return Math.hypot(frame.x + frame.width / 2 - clientX, frame.y + frame.height / 2 - clientY);
        };
        onChoice(points.reduce((best, point) => (distance(point) < distance(best) ? point : best)));
    });
    return { drawn, marks };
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
