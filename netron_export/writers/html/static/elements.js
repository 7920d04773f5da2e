// Users' text enters the page as text nodes alone.
export function element(tag, properties = {}, ...children) {
    const made = Object.assign(document.createElement(tag), properties);
    made.append(...children);
    return made;
}

// The text with a chance to wrap after each `.`, `/`, `_` and `::`, but not within a number.
export function breakable(text) {
    const pieces = text.split(/(?<=[/_]|::|\D\.|\.(?=\D))(?=[^/_.])/);
    return pieces.flatMap((piece) => [element('wbr'), piece]).slice(1);
}

export const isPlainKey = (event) => !(event.altKey || event.ctrlKey || event.metaKey || event.shiftKey);

// Makes a button of an element that only knows the mouse.
export function pressOnKey(target, ariaLabel) {
    Object.assign(target, { tabIndex: 0, role: 'button', ariaLabel });
    target.addEventListener('keydown', (event) => {
        if (event.key === 'Enter' || event.key === ' ') {
            event.preventDefault();
            event.stopPropagation();
            target.click();
        }
    });
}
