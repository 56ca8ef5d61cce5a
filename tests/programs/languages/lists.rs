// A line server with a thread for each client. Without a line marked "mends", it has a bug.
use std::io::{BufRead, BufReader, Result, Write};
use std::net::{TcpListener, TcpStream};

fn get(items: &[i64], index: usize) -> String {
    if index >= items.len() { return "404 no such item".into(); } // mends get
    format!("200 {}", items[index])
}

fn drop(items: &mut Vec<i64>) -> String {
    if items.is_empty() { return "404 empty".into(); } // mends drop
    format!("200 {}", items.pop().unwrap())
}

fn mean(items: &[i64]) -> String {
    if items.is_empty() { return "404 empty".into(); } // mends mean
    format!("200 {}", items.iter().sum::<i64>() / items.len() as i64)
}

fn answer(items: &mut Vec<i64>, line: &str) -> String {
    let (verb, argument) = line.split_once(' ').unwrap_or((line, ""));
    let number: u16 = argument.parse().unwrap_or(0);
    match verb {
        "PUT" => {
            items.push(number.into());
            "201 stored".into()
        }
        "GET" => get(items, number.into()),
        "DROP" => drop(items),
        "MEAN" => mean(items),
        _ => "500 unknown".into(),
    }
}

fn serve(mut client: TcpStream) -> Result<()> {
    let mut items = vec![];
    client.write_all(b"220 ready\r\n")?;
    for line in BufReader::new(client.try_clone()?).lines() {
        let line = line?;
        println!("{}", line);
        client.write_all((answer(&mut items, &line) + "\r\n").as_bytes())?;
    }
    Ok(())
}

fn main() {
    for client in TcpListener::bind("127.0.0.1:7000").unwrap().incoming().flatten() {
        std::thread::spawn(|| serve(client));
    }
}
