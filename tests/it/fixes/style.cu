// Tabs, and braces on their own lines.
__global__ void count(int* lock, int* total)
{
	for (int round = 0; round < 2; round++)
	{
		int seen;
		do
		{
			seen = atomicCAS(lock, 0, 1);
		} while (seen != 0);
		total[0]++;
		atomicExch(lock, 0);
	}
}
