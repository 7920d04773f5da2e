// Asks the kernel for the page each time the cell is shown, so that a saved notebook holds none of it.

// anywidget drops all messages for a widget that took over two seconds to start, so they are taken from its channel.
async function listenDirectly(model) {
    const own = await model.widget_manager?.get_model?.(model.get('channel'));
    own?.comm?.on_msg(({ content: { data }, buffers }) => {
        if (data.method === 'custom') {
            own.trigger('msg:custom', data.content, buffers);
        }
    });
}

export default {
    render({ model, el }) {
        const note = document.createElement('small');
        note.textContent =
            'Netron appears here while the kernel is running and idle. ' +
            'If it does not, run the cell again, or use save(source, "graph.html").';
        el.append(note);
        const asker = Math.random().toString(36);
        const receive = (message, buffers) => {
            if (message.asker !== asker) {
                return;
            }
            const frame = document.createElement('iframe');
            frame.sandbox = 'allow-scripts allow-downloads';
            frame.title = 'Netron';
            frame.style.cssText = 'width: 100%; height: 640px; border: 1px solid #8884; box-sizing: border-box';
            frame.srcdoc = new TextDecoder().decode(buffers[0]);
            // The still picture is for readers without a kernel. This rule goes when the viewer does.
            const style = document.createElement('style');
            style.textContent = `.${message.still} { display: none; }`;
            el.replaceChildren(frame, style);
        };
        // A sandboxed frame runs in another process, and is not always told that the pointer has left it.
        const tellFrame = (event) => {
            const frame = el.querySelector('iframe');
            if (event.target !== frame && document.activeElement === frame) {
                frame?.contentWindow?.postMessage('pointer left', '*');
            }
        };
        document.addEventListener('pointermove', tellFrame, true);
        model.on('msg:custom', receive);
        const ask = () => model.send({ asker });
        listenDirectly(model).then(ask, ask);
        return () => {
            document.removeEventListener('pointermove', tellFrame, true);
            model.off('msg:custom', receive);
        };
    },
};
