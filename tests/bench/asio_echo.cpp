// An echo server on Asio's coroutines, as a peer for the benchmarks.
//
//   asio_echo PORT single           one thread
//   asio_echo PORT shared THREADS   one context, run by several threads
//   asio_echo PORT pool WORKERS     an acceptor, and a context for each worker

// Asio 1.22 does not see that Clang 14, which lints this, has standard coroutines.
#define ASIO_HAS_CO_AWAIT 1
#define ASIO_HAS_STD_COROUTINE 1

#include <utility> // Asio 1.22 uses std::exchange without it

#include <array>
#include <asio.hpp>
#include <deque>
#include <iostream>
#include <string>
#include <thread>
#include <vector>

using asio::use_awaitable;
using asio::ip::tcp;

static asio::awaitable<void> echo(tcp::socket socket)
{
    std::array<char, 65536> buffer;

    socket.set_option(tcp::no_delay(true));
    for (;;) {
        std::size_t size = co_await socket.async_read_some(asio::buffer(buffer), use_awaitable);
        co_await asio::async_write(socket, asio::buffer(buffer, size), use_awaitable);
    }
}

static asio::awaitable<void> serve(tcp::acceptor acceptor, std::vector<asio::io_context *> homes)
{
    for (std::size_t turn = 0;; turn++) {
        asio::io_context &home = *homes[turn % homes.size()];
        tcp::socket socket(home);
        co_await acceptor.async_accept(socket, use_awaitable);
        asio::co_spawn(home, echo(std::move(socket)), asio::detached);
    }
}

static void run(unsigned short port, const std::string &model, int count)
{
    // With one thread, Asio can be told to do without its locks.
    asio::io_context first(model == "single"   ? ASIO_CONCURRENCY_HINT_UNSAFE
                           : model == "shared" ? count
                                               : 1);
    std::deque<asio::io_context> workers;
    std::vector<asio::io_context *> homes;
    std::vector<std::jthread> threads;

    for (int i = 0; model == "pool" && i < count; i++) {
        asio::io_context *worker = homes.emplace_back(&workers.emplace_back(1));
        threads.emplace_back([worker, guard = asio::make_work_guard(*worker)] { worker->run(); });
    }
    if (homes.empty())
        homes.push_back(&first);
    tcp::acceptor acceptor(first, {asio::ip::address_v4::loopback(), port});
    asio::co_spawn(first, serve(std::move(acceptor), homes), asio::detached);
    for (int i = 1; model == "shared" && i < count; i++)
        threads.emplace_back([&first] { first.run(); });
    first.run();
}

int main(int argc, char **argv)
{
    try {
        std::vector<std::string> words(argv, argv + argc);
        run(static_cast<unsigned short>(std::stoi(words.at(1))), words.at(2),
            argc > 3 ? std::stoi(words[3]) : 1);
    } catch (const std::exception &error) {
        std::cerr << "asio_echo: " << error.what() << '\n';
    }
    return 1;
}
