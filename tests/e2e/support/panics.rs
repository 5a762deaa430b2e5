//! Keeps a test's panic, to repeat it after a long report: CI keeps only the end of the output.

use std::cell::RefCell;
use std::sync::Once;

thread_local! {
    static LATEST: RefCell<String> = const { RefCell::new(String::new()) };
}

pub(super) fn start_recording() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            // A thread that is ending has no storage left.
            let _ = LATEST.try_with(|latest| latest.replace(panic.to_string()));
            print(panic);
        }));
    });
}

/// The place and the message of this thread's latest panic.
pub(super) fn latest() -> String {
    LATEST.with_borrow(String::clone)
}
