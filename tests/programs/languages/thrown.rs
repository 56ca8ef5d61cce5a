// Panics in a thread.
#[inline(never)]
fn fail(items: &[u8]) -> u8 {
    *items.get(std::env::args().count()).expect("it's not there:\nno such item")
}

fn main() {
    let _ = std::thread::spawn(|| println!("{}", fail(&[1]))).join();
}
