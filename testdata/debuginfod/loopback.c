// Preloaded into elfutils' debuginfod, which before 0.193 can only listen on every interface.
#include <arpa/inet.h>
#include <sys/syscall.h>
#include <unistd.h>

int bind(int fd, const struct sockaddr *address, socklen_t size)
{
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
	if (address->sa_family == AF_INET) {
		v4 = *(const struct sockaddr_in *)address;
		v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
		address = (struct sockaddr *)&v4;
	} else if (address->sa_family == AF_INET6) {
		v6 = *(const struct sockaddr_in6 *)address;
		inet_pton(AF_INET6, "::ffff:127.0.0.1", &v6.sin6_addr);
		address = (struct sockaddr *)&v6;
	}
	return syscall(SYS_bind, fd, address, size);
}
