//! Adds up the ingredients of a recipe, with one request on each line and a thread for each client.
//! It has one planted fault, behind a word that no seed holds.

use std::io::{BufRead, BufReader, Result, Write};
use std::net::{TcpListener, TcpStream};

const UNITS: [&str; 2] = ["g", "oz"];

#[derive(Default)]
struct Session {
    logged_in: bool,
    amounts: Vec<u16>,
    unit: usize,
}

impl Session {
    fn set_unit(&mut self, name: &str) -> &'static str {
        self.unit = match name {
            "grams" => 0,
            "ounces" => 1,
            "tablespoons" => 2, // the fault: UNITS has no such entry
            _ => return "501 unknown unit",
        };
        "200 unit set"
    }

    fn total(&self) -> String {
        let sum: u64 = self.amounts.iter().copied().map(u64::from).sum();
        format!("200 {} {}", sum, UNITS[self.unit])
    }

    fn answer(&mut self, line: &str) -> String {
        let (verb, argument) = line.split_once(' ').unwrap_or((line, ""));
        let reply = match verb {
            "LOGIN" if argument == "tester secret" => {
                self.logged_in = true;
                "230 welcome"
            }
            _ if !self.logged_in => "530 log in first",
            "ADD" => match argument.parse() {
                Ok(amount) => {
                    self.amounts.push(amount);
                    "201 added"
                }
                Err(_) => "501 not an amount",
            },
            "UNIT" => self.set_unit(argument),
            "TOTAL" => return self.total(),
            _ => "500 unknown command",
        };
        reply.into()
    }
}

fn serve(mut client: TcpStream) -> Result<()> {
    let mut session = Session::default();
    client.write_all(b"220 ready\r\n")?;
    for line in BufReader::new(client.try_clone()?).lines() {
        client.write_all((session.answer(&line?) + "\r\n").as_bytes())?;
    }
    Ok(())
}

fn main() -> Result<()> {
    for client in TcpListener::bind("127.0.0.1:7000")?.incoming().flatten() {
        std::thread::spawn(|| serve(client));
    }
    Ok(())
}
