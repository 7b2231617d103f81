//! One bucket that can be listed and read as S3, Google Cloud Storage and Azure have it, and that fails on demand.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex, MutexGuard};

const DATE: &str = "Mon, 01 Jan 2024 00:00:00 GMT";

pub struct MockStore {
    pub address: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    /// Each with the number of the write that made it.
    objects: BTreeMap<String, (usize, Vec<u8>)>,
    writes: usize,
    /// An object whose name ends so is cut off in the middle.
    pub cut: Option<&'static str>,
    pub is_down: bool,
    /// The head of each.
    pub requests: Vec<String>,
}

impl MockStore {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let store = Self { address: listener.local_addr().unwrap().to_string(), state: Arc::default() };
        let state = store.state.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
                _ = stream.write_all(&state.lock().unwrap().answer(
                    head.replace("%2F", "/").replace("%2E", ".").replace("%5F", "_").replace("%2D", "-"),
                ));
            }
        });
        store
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn put_all(&self, objects: impl IntoIterator<Item = (String, Vec<u8>)>) {
        let state = &mut *self.state();
        state.writes += 1;
        state.objects.extend(objects.into_iter().map(|(name, contents)| (name, (state.writes, contents))));
    }
}

impl State {
    fn answer(&mut self, head: String) -> Vec<u8> {
        let target = head.split(' ').nth(1).unwrap_or_default().to_owned();
        self.requests.push(head);
        let respond = |status: u16, tag: usize, body: &[u8]| {
            let headers = format!(
                "Connection: close\r\nETag: \"{tag}\"\r\nLast-Modified: {DATE}\r\nContent-Length: {}",
                body.len()
            );
            [format!("HTTP/1.1 {status} -\r\n{headers}\r\n\r\n").as_bytes(), body].concat()
        };
        match (target.split_once('?'), self.objects.get(target.trim_start_matches("/bucket/"))) {
            _ if self.is_down => respond(403, 0, b""),
            (Some((_, query)), _) => respond(200, 0, self.list(query).as_bytes()),
            (None, Some((tag, contents))) => {
                let mut whole = respond(200, *tag, contents);
                if self.cut.is_some_and(|name| target.ends_with(name)) {
                    whole.truncate(whole.len() - contents.len() / 2);
                }
                whole
            }
            (None, None) => respond(404, 0, b""),
        }
    }

    fn list(&self, query: &str) -> String {
        let prefix = query.split('&').find_map(|pair| pair.strip_prefix("prefix=")).unwrap_or_default();
        let (is_azure, mut folders, mut objects) =
            (query.contains("comp=list"), BTreeSet::new(), String::new());
        for (name, (tag, contents)) in self.objects.iter().filter(|(name, _)| name.starts_with(prefix)) {
            let size = contents.len();
            match name[prefix.len()..].find('/').filter(|_| query.contains("delimiter=")) {
                Some(slash) => _ = folders.insert(&name[..=prefix.len() + slash]),
                None if is_azure => {
                    let kind = "<Content-Type>binary</Content-Type>";
                    let facts = format!(
                        "<Last-Modified>{DATE}</Last-Modified><Etag>{tag}</Etag><Content-Length>{size}</Content-Length>"
                    );
                    objects +=
                        &format!("<Blob><Name>{name}</Name><Properties>{facts}{kind}</Properties></Blob>");
                }
                None => {
                    let facts = format!(
                        "<LastModified>2024-01-01T00:00:00Z</LastModified><ETag>{tag}</ETag><Size>{size}</Size>"
                    );
                    objects += &format!("<Contents><Key>{name}</Key>{facts}</Contents>");
                }
            }
        }
        let (outer, inner) = if is_azure { ("BlobPrefix", "Name") } else { ("CommonPrefixes", "Prefix") };
        objects
            .extend(folders.iter().map(|folder| format!("<{outer}><{inner}>{folder}</{inner}></{outer}>")));
        match is_azure {
            true => format!(
                "<EnumerationResults><Prefix>{prefix}</Prefix><Blobs>{objects}</Blobs></EnumerationResults>"
            ),
            false => format!("<ListBucketResult>{objects}</ListBucketResult>"),
        }
    }
}
