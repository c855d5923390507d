//! Servers on loopback, which end with their test.

use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::common::{Scratch, repository};

pub(crate) struct Server {
    process: Child,
    pub port: u16,
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

impl Server {
    /// `settings` are added to its configuration.
    pub(crate) fn empty_registry(scratch: &Scratch, settings: &str) -> Self {
        let free = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap();
        let (tls, settings) = if settings.starts_with("tls:") {
            (settings, "")
        } else {
            ("", settings)
        };
        scratch.write(
            "registry.yml",
            format!("version: 0.1\nstorage: {{filesystem: {{rootdirectory: store}}}}\nhttp: {{addr: '{free}', {tls}}}\n{settings}"));
        Self::start(
            scratch,
            Command::new("docker-registry").args(["serve", "registry.yml"]),
            free,
        )
    }

    /// The registry that comes with crane.
    pub(crate) fn cranes_registry(scratch: &Scratch) -> Self {
        let free = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap();
        let crane = crate::common::dev_directory().join("toolkits/crane/bin/crane");
        Self::start(
            scratch,
            Command::new(crane).args(["registry", "serve", "--address", &free.to_string()]),
            free,
        )
    }

    fn start(scratch: &Scratch, command: &mut Command, free: std::net::SocketAddr) -> Self {
        let process = command
            .current_dir(scratch.path(""))
            .stdout(std::fs::File::create(scratch.path("requests")).unwrap())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let server = Self {
            process,
            port: free.port(),
        };
        assert!((0..600).any(|_| {
            std::thread::sleep(Duration::from_millis(50));
            TcpStream::connect(free).is_ok()
        }));
        server
    }

    /// It holds the image as `app:1`.
    pub(crate) fn registry(scratch: &Scratch, settings: &str) -> Self {
        let server = Self::empty_registry(scratch, settings);
        scratch.ok(&format!(
            "skopeo copy --dest-tls-verify=false --dest-creds me:sesame --format v2s2 oci:image:1 {}",
            server.at("app:1")
        ));
        server
    }

    pub(crate) fn behind_proxy(&self, scratch: &Scratch, fault: &str) -> Self {
        Self::script(scratch, "faulty_proxy.py", &[&self.port.to_string(), fault])
    }

    /// One of the scripts beside this file, which prints its port.
    pub(crate) fn script(scratch: &Scratch, name: &str, arguments: &[&str]) -> Self {
        let mut process = Command::new("python3")
            .arg(repository().join("crates/cuship/tests/cuda").join(name))
            .args(arguments)
            .current_dir(scratch.path(""))
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let port = lines.next().unwrap().unwrap().parse().unwrap();
        Self { process, port }
    }

    pub(crate) fn at(&self, name: &str) -> String {
        format!("docker://127.0.0.1:{}/{name}", self.port)
    }

    pub(crate) fn manifest(&self, scratch: &Scratch, name: &str) -> String {
        scratch.ok(&format!(
            "skopeo inspect --raw --tls-verify=false --creds me:sesame {}",
            self.at(name)
        ))
    }
}

/// Makes `tls.crt` and `tls.key` for localhost, as the manual of Docker's registry says.
pub(crate) fn make_certificate(scratch: &Scratch) {
    scratch.ok("openssl req -x509 -newkey rsa:2048 -nodes -keyout tls.key -out tls.crt -subj /CN=localhost -addext subjectAltName=DNS:localhost");
}
